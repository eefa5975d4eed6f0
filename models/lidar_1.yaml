minutes: 62
steps: 1000000  # so that the minutes end it
batch: 3
cpu_bfloat16: true
learning_rate: 0.002
weight_decay: 0.04
