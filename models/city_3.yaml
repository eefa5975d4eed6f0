minutes: 105
steps: 1000000  # so that the minutes end it
batch: 16
cpu_bfloat16: true
skip_ground: true
learning_rate: 0.0015
weight_decay: 0.04
validations: 10
validation_samples: 128
seed: 2
