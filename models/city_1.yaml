minutes: 66
steps: 1000000  # so that the minutes end it
batch: 4
learning_rate: 0.003
validations: 15
validation_samples: 64
