# Any class in torch.optim can be added like this.
name: rmsprop
algorithm: RMSprop
arguments:
  alpha: 0.99
