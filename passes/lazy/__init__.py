"""LazyGradientInit, which makes tensors of zeros and ones only where their elements are needed."""
