name: mini_batch
