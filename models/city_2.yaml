minutes: 98
steps: 1000000  # so that the minutes end it
batch: 8
cpu_bfloat16: true
learning_rate: 0.0015
weight_decay: 0.04
validations: 10
validation_samples: 128
seed: 1
