// Things that a slicer could wrongly remove. Each has a worse twin that would be chosen silently in its place.
#pragma once

namespace lib {

// Found by argument-dependent lookup alone.
namespace shapes {
struct Circle {};
__device__ inline int area(Circle) { return 3; }
__device__ inline int operator+(Circle, Circle) { return 4; }
}  // namespace shapes

// Chosen through a conversion to a class that the caller never names.
struct Metres {
  __device__ Metres(int value) : value(value) {}
  int value;
};
__device__ inline int measure(Metres length) { return length.value + 5; }
__device__ inline int measure(...) { return -1; }

// Specializations, one of them on an alias that the caller never names.
template <class T> struct Width { static constexpr int value = -1; };
template <> struct Width<shapes::Circle> { static constexpr int value = 6; };
using Byte = unsigned char;
template <> struct Width<Byte> { static constexpr int value = 7; };
template <class T> struct Width<T*> { static constexpr int value = 8; };

// Kernels that only this header's host code instantiates.
template <class Body> __global__ void each(Body body) { body(threadIdx.x); }
template <class Body> void for_each(Body body) { each<<<1, 32>>>(body); }
template <int N> __global__ void never_asked_for(int* x) { *x = N; }
template <int N> void launch_it() { never_asked_for<N><<<1, 1>>>(nullptr); }
inline void nobody_calls_this() { launch_it<9>(); }
template <class Callback> void call_back(Callback callback) { callback(short{1}); }

// Emitted whether or not they are used.
static __device__ int unused_counter = 10;
static __constant__ int table[2] = {11, 12};

// Reached by one architecture alone, and from no text of the project's.
__device__ inline int special(int) { return 13; }
__device__ inline int special(long) { return -1; }
__device__ inline int by_architecture() {
#if __CUDA_ARCH__ == 860
  return special(0);
#else
  return 14;
#endif
}
__device__ inline int only_new() { return 15; }

inline const char* text() { return R"x(} "
#pragma pack(1)
namespace { )" )x"; }

// The first pragma must go with the function that it binds to, and the others must outlast it.
#pragma nv_exec_check_disable
template <class T> __host__ __device__ int removed(T value) { return value.get(); }
inline void also_removed() {
#pragma pack(push, 1)
}
struct Packed { char first; int second; };
#pragma pack(pop)

// Used by the language without being named.
struct Range {
  __device__ const int* begin() const { return table; }
  __device__ const int* end() const { return table + 2; }
};
inline namespace literals {
__device__ constexpr int operator""_dozen(unsigned long long n) { return 12 * n; }
}
enum Unscoped { kSixteen = 16 };
struct Base { __device__ virtual int which() const { return -1; } };
struct Derived : Base { __device__ int which() const { return 17; } };

}  // namespace lib
