// The common types of the runtime API, for host code whose launches instantiate kernel templates.
#pragma once

#define __CORRAL_HOST_API(v)                                                                     \
  enum v##Error_t {                                                                              \
    v##Success, v##ErrorInvalidValue, v##ErrorMemoryAllocation, v##ErrorOutOfMemory = 2,         \
    v##ErrorNotReady, v##ErrorNotSupported, v##ErrorInvalidConfiguration, v##ErrorUnknown        \
  };                                                                                             \
  typedef v##Error_t v##Error;                                                                   \
  enum v##MemcpyKind {                                                                           \
    v##MemcpyHostToHost, v##MemcpyHostToDevice, v##MemcpyDeviceToHost, v##MemcpyDeviceToDevice,  \
    v##MemcpyDefault                                                                             \
  };                                                                                             \
  enum v##FuncAttribute {                                                                        \
    v##FuncAttributeMaxDynamicSharedMemorySize, v##FuncAttributePreferredSharedMemoryCarveout    \
  };                                                                                             \
  enum { v##StreamDefault, v##StreamNonBlocking, v##EventDefault = 0, v##EventDisableTiming = 2 }; \
  typedef struct v##Stream_st* v##Stream_t;                                                      \
  typedef struct v##Event_st* v##Event_t;                                                        \
  typedef struct v##Graph_st* v##Graph_t;                                                        \
  typedef struct v##GraphExec_st* v##GraphExec_t;                                                \
  typedef struct v##GraphNode_st* v##GraphNode_t;                                                \
  typedef struct v##Array* v##Array_t;                                                           \
  typedef unsigned long long v##TextureObject_t, v##SurfaceObject_t;                             \
  struct v##Extent { size_t width, height, depth; };                                             \
  struct v##Pos { size_t x, y, z; };                                                             \
  struct v##PitchedPtr { void* ptr; size_t pitch, xsize, ysize; };                               \
  struct v##FuncAttributes {                                                                     \
    size_t sharedSizeBytes, constSizeBytes, localSizeBytes;                                      \
    int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion, maxDynamicSharedSizeBytes;       \
  };                                                                                             \
  constexpr v##Stream_t v##StreamPerThread = nullptr;

namespace __corral {
struct DeviceProperties {
  char name[256], gcnArchName[256];
  size_t totalGlobalMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
  int major, minor, warpSize, multiProcessorCount, maxThreadsPerBlock, maxThreadsPerMultiProcessor,
      maxThreadsDim[3], maxGridSize[3], regsPerBlock, clockRate, memoryClockRate, memoryBusWidth,
      l2CacheSize, computeMode, cooperativeLaunch, managedMemory, integrated;
};
}  // namespace __corral
