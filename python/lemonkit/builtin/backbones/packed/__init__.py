"""timm's ViT and ConvNeXt blocks, made faster for training. Their weights, names and results stay the same.

A *group* is a batch of crops of one size, with its channels last. A packed block takes a list of groups, and sends all
their tokens through each linear layer together. Under stochastic depth it computes only the samples that it keeps.
"""
