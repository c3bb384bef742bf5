defaults:
  - _self_
  - model: logistic
  - optimizer: auto
  - data: digits
  - trainer: default
  - callbacks: null
  - logger: null
  - scheduler: null
  - augment: null
  - experiment: null
  - debug: null

# null leaves a value for the optimizer to choose from the model and the data.
optimizer:
  name: auto
  lr: null
  batch_size: null
  max_iter: null        # passes over the data
  tol: null             # 0 runs every pass
  decay: null           # the rate after t updates is lr / (1 + t/decay)
  early_stopping: null
  patience: null
  compile: null         # the same as the top-level compile
  _target_: null        # a torch optimizer, such as torch.optim.NAdam

features:
  pretrained: null      # true, or a name in timm: learn from a frozen network's features of pictures
  scale: null           # standard, range or none; null is standard for tables, none for pixels
  degree: 1
  bins: null            # piecewise-linear ramps for each number; null is none, but for an ensemble
  pca: null             # a number of components, or a share of the variance
  transform: null       # auto, log or root for skewed columns, or [income:log,age:root]

threshold: null         # two classes: the positive's probability or margin, cost:5, f1, precision:0.9 or recall:0.9
refit: auto             # once it is scored, train the saved model on every row; auto does under data.time
other_splits: true      # also score on new values of an id that repeats, and on later dates

callbacks: null         # a choice, or several: callbacks=[early_stopping,lr_monitor]
logger: null            # besides metrics.csv
scheduler: null         # null leaves the schedule to the optimizer
augment: null           # distortions of training pictures: a choice, or augment=[shift,flip]

# The arguments of Lightning's Trainer. null leaves one to thetalab.
trainer:
  max_epochs: null
  min_epochs: null
  max_steps: null
  min_steps: null
  max_time: null
  precision: null
  gradient_clip_val: null
  gradient_clip_algorithm: null
  accumulate_grad_batches: null
  accelerator: null
  strategy: null
  devices: null         # processes on each machine
  num_nodes: null
  fast_dev_run: null
  overfit_batches: null
  limit_train_batches: null
  limit_val_batches: null
  val_check_interval: null
  check_val_every_n_epoch: null
  num_sanity_val_steps: null
  log_every_n_steps: null
  profiler: null
  detect_anomaly: null
  deterministic: null
  benchmark: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: null
  limit_test_batches: null
  limit_predict_batches: null
  inference_mode: null
  use_distributed_sampler: null
  barebones: null
  plugins: null
  sync_batchnorm: null
  reload_dataloaders_every_n_epochs: null
  default_root_dir: null
  enable_autolog_hparams: null
  model_registry: null

device: auto            # cpu, gpu, or auto: a GPU if the job is large enough to gain
compile: null           # true runs each mini-batch through torch.compile
seed: 0
out: null               # the run folder; null makes a new one under runs/
resume: null            # an unfinished run to go on with
checkpoint_seconds: 10
gradcheck: false        # check the gradient once before training
