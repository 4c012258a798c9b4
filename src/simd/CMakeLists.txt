bitfold_kernel_sources(stub.cpp)
