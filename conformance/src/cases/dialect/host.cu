// A program for nvcc. Each instance of a kernel is made by another kind of host code.
#include <cuda_runtime.h>
#include <iostream>
#include <some_library/session.h>
#include <vector>

#define CHECK(call) do { auto status = (call); if (status != cudaSuccess) throw std::runtime_error(#call); } while (0)

template <int step> __global__ void add(unsigned* to, unsigned value);
template <class T> static __global__ void convert(T* to, size_t count = 1) { to[count - 1] = T(1); }
template <class F> __global__ void apply(unsigned* to, unsigned value);
__global__ void plain(unsigned* to, unsigned value);

struct Twice {
  __device__ static unsigned of(unsigned x) { return 2 * x; }
  static void describe(std::ostream& out) { out << "twice"; }
};

template <int step> static Status launch(Session& session, const std::vector<unsigned>& values) {
  unsigned* to = session.scratch<unsigned>();
  dim3 grid(values.size());
  if constexpr (step < 3) launch<step + 1>(session, values);
  add<step><<<grid, 1, 0, session.stream()>>>(to, values[0]);
  return session.status();
}

template <class T> class Converter {
  std::vector<T> results;

 public:
  void operator()(T* to) const;
};
template <class T> void Converter<T>::operator()(T* to) const { convert<<<1, 1>>>(to); }
template class Converter<double>;

int main(int count, char** arguments) {
  Session session(arguments[0]);
  launch<1>(session, {1, 2});
  auto with_step = [&](auto step) { add<decltype(step)::value><<<1, 1>>>(session.pointer(), 0); };
  switch (count) {
    case 1: with_step(std::integral_constant<int, 4>()); break;
    default: {
      constexpr int step = 2 + 3;
      for (auto& buffer : session.buffers()) add<step> << <1, 1 >> >(buffer.data(), buffer.size());
    }
  }
  CHECK(cudaLaunchKernel((void*)add<6>, 1, 1, session.arguments()));
  char* bytes;
  CHECK(cudaMalloc(&bytes, 1));
  convert<<<1, 1>>>(bytes);
  convert<<<1, 1>>>((short*)session.buffers().data());
  convert<<<1, 1>>>(reinterpret_cast<float*>(session.pointer()), session.size());
  apply<Twice><<<1, 1>>>(nullptr, 0);
  plain<<<1, 1>>>(nullptr, 0);
  std::cout << "done" << std::endl;
}

template <int step> __global__ void add(unsigned* to, unsigned value) { *to = value + step; }
template __global__ void add<7>(unsigned*, unsigned);
template <class F> __global__ void apply(unsigned* to, unsigned value) { *to = F::of(value); }
__global__ void plain(unsigned* to, unsigned value) { *to = value + 1; }
