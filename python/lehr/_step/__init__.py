"""TrainStep. A batch's gradients come from lehr or from autograd, and the update from lehr or from torch.optim.

train_step.py chooses among these. capture.py and trace.py make a loss function into a graph that lehr can
differentiate, and the two updaters have one set of methods.
"""
