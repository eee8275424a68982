"""The multilayer perceptron, trained with Adam in rounds."""
