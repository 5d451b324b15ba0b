from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="saxpy",
    version="1.0.0",
    packages=["saxpy"],
    ext_modules=[CUDAExtension("saxpy._C", ["csrc/binding.cpp", "csrc/saxpy.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
