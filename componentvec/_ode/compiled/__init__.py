"""The compiled solver: a recorded model as C, around one stepper for the host and the GPU."""
