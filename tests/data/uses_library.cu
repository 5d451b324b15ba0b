template <class T> __device__ int area(T) { return -1; }
template <class T> __global__ void generic(T* x) { *x = 18; }

__global__ void everything(int* x, const lib::Base* other) {
  using namespace lib::literals;
  const lib::shapes::Circle circle;
  const lib::Derived derived;
  *x++ = area(circle) + 100 * (circle + circle);
  *x++ = lib::measure(1);
  *x++ = lib::Width<lib::shapes::Circle>::value + 100 * lib::Width<unsigned char>::value + 10000 * lib::Width<int*>::value;
  *x++ = lib::by_architecture();
  *x++ = sizeof(lib::Packed) + 100 * 2_dozen + 10000 * lib::kSixteen;
  *x++ = (other ? other : &derived)->which();
  for (int value : lib::Range{}) *x++ = value;
}

void launch(int* x) {
  lib::for_each([=] __device__(int i) { x[i] = i; });
  lib::call_back([=](auto value) { generic<<<1, 1>>>(static_cast<decltype(value)*>(nullptr)); });
}
