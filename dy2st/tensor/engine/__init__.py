"""What a Tensor is made of: handles, eager evaluation, gradients, devices and layouts."""
