name: full_batch
