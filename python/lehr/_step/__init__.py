"""TrainStep, which runs a batch at one of three levels: the whole step in lehr, the backend, or PyTorch.

train_step.py chooses the level, and keeps each update whole. At the first level, capture.py, trace.py and gradients.py
make a loss function into a graph that lehr can differentiate, and whole_step.py runs it. At the second, the backend
compiles that graph or, in pieces.py, those between its breaks. There and at the third, autograd's gradients go to one
of the two updaters, which have one set of methods.
"""
