# Builds the kernel alone, as a library for C++ programs.
ARCHS = 80 90 100

libsaxpy.a: saxpy.o
	ar rcs $@ $^

saxpy.o: csrc/saxpy.cu
	nvcc -O3 $(foreach arch,$(ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) -c $< -o $@

.PHONY: clean
clean:
	rm -f saxpy.o libsaxpy.a
