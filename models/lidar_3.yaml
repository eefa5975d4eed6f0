minutes: 4
steps: 1000000  # so that the minutes end it
batch: 2
map_samples: 24
long_horizon_fraction: 0.1
learning_rate: 0.0004
weight_decay: 0.04
validations: 1
validation_samples: 72
seed: 2
