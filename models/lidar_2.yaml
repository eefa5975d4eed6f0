minutes: 60
steps: 1000000  # so that the minutes end it
batch: 3
map_samples: 4
long_horizon_fraction: 0.1
learning_rate: 0.0008
weight_decay: 0.04
validations: 4
validation_samples: 72
seed: 1
