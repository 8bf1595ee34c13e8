// Device functions whose asm statements share state, or use the less common syntax.
typedef unsigned u32;
typedef unsigned long long u64;

#define CARRY_FUNCTION(name, instruction)                                \
  __device__ __forceinline__ u32 name(u32 a, u32 b) {                    \
    u32 result;                                                          \
    asm volatile(instruction " %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b)); \
    return result;                                                       \
  }
CARRY_FUNCTION(add_cc, "add.cc.u32")
CARRY_FUNCTION(addc_cc, "addc.cc.u32")
CARRY_FUNCTION(addc, "addc.u32")
CARRY_FUNCTION(sub_cc, "sub.cc.u32")
CARRY_FUNCTION(subc, "subc.u32")

// Other threads run between the two halves.
__device__ u64 add_across_barrier(u64 a, u64 b) {
  u32 low = add_cc(a, b);
  __syncthreads();
  return u64(addc(a >> 32, b >> 32)) << 32 | low;
}

__device__ u64 subtract(u64 a, u64 b) {
  u32 low = sub_cc(a, b);
  return u64(subc(a >> 32, b >> 32)) << 32 | low;
}

// Returns the last carry of a chain that is `count` limbs long.
__device__ u32 propagate_carry(u32 a, u32 b, u32 count) {
  add_cc(a, b);
#pragma unroll 1
  for (u32 limb = 0; limb < count; ++limb) addc_cc(~0u, limb == 5);
  return addc(0, 0);
}

__device__ __forceinline__ u64 select_maximum(u64 a, u64 b) {
  asm volatile("{ .reg.pred %top;");
  asm volatile("setp.lt.u64 %top, %0, %1;" ::"l"(a), "l"(b));
  asm volatile("@%top mov.b64 %0, %1;" : "+l"(a) : "l"(b));
  asm volatile("}");
  return a;
}

// The callee's %top shadows this one.
__device__ u64 nest_scopes(u64 a, u64 b, u64 c) {
  asm volatile("{ .reg.pred %top; setp.lt.s64 %top, %0, 0;" ::"l"(c));
  u64 result = select_maximum(a, b);
  __syncwarp();
  for (int step = 0; step < 2; ++step) {
    asm volatile("@%top add.u64 %0, %0, 1;" : "+l"(result));
  }
  asm volatile("}");
  return result;
}

__device__ __forceinline__ u64 choose_by_flag(u64 a, u64 b) {
  asm volatile("selp.b64 %0, %0, saved, flag;" : "+l"(a));
  return a ^ b;
}
__device__ __forceinline__ void open_flag(u64 value, u64 condition) {
  asm volatile("{ .reg .pred flag; .reg .b64 saved; mov.b64 saved, %0; setp.lt.s64 flag, %1, 0;" ::"l"(value), "l"(condition));
}
__device__ u64 share_registers(u64 a, u64 b, u64 c) {
  open_flag(b, c);
  __syncthreads();
  u64 result = choose_by_flag(a, 1);
  asm volatile("}");
  return result;
}

__device__ u32 count_bits(u32 a) {
  u32 count;
  asm(R"({
    .reg .pred done; .reg .b32 rest, less;  // A comment; with a semicolon.
    mov.b32 rest, %1; mov.u32 %0, 0;
  LOOP:
    setp.eq.u32 done, rest, 0; @done bra END;
    sub.u32 less, rest, 1; and.b32 rest, rest, less; /* The lowest bit. */
    { .reg .b32 rest; add.u32 rest, %0, 1; mov.b32 %0, rest; }
    bra.uni LOOP;
  END:
  })" : "=r"(count) : "r"(a));
  return count;
}

template <int table, int shift> __device__ u32 use_constants(u32 a, u32 b, u32 c) {
  asm("lop3.b32 %0, %0, %1, %2, %3;\n\tshr.u32 %0, %0, (%4 << 1) - 010 + 0b111;" : "+r"(a) : "r"(b), "r"(c), "n"(table), "n"(shift + 1));
  return a;
}

// Each operand expression is evaluated once, and the statement is a single C++ statement.
// NVRTC evaluates a "+" operand twice, so none is used here.
__device__ u64 evaluate_once(u32 a, u32 b) {
  u32 inputs[] = {a, b}, outputs[2] = {}, input_count = 0, output_count = 0;
  if (a % 2)
    __asm__ __volatile__("add.u32 %0, %1, 1;" : "=r"(outputs[output_count++]) : "r"(inputs[input_count++]));
  else
    asm("sub.u32 %0, %2, %1;" : "=r"(outputs[0]) : "r"(b), "r"(a));
  return u64(16 * input_count + output_count) << 32 | outputs[0];
}

__device__ u64 pass_pointer(const u64* pointer) {
  const u64* __restrict__ next;
  asm("add.u64 %0, %1, 8;" : "=l"(next) : "l"(pointer));
  asm volatile("" : "+l"(next)::"memory");
  return *next;
}
