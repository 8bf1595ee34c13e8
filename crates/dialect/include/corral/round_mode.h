// The rounding modes that conversion functions take as an argument.
#pragma once

// NVRTC has this built in.
#if !__CORRAL_NVIDIA
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };
#endif
