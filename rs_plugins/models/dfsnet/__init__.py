"""DFSNet: dynamic feature selection by deformable-alignment convolution."""
