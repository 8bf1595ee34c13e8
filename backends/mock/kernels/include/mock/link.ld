/* Keeps only what kernels reach, so host code in the same file goes. */
SECTIONS {
  .corral : { KEEP(*(.data*__corral_descriptor)) KEEP(*(.data*__corral_runtime)) }
} INSERT AFTER .data;

/* Destructors and virtual functions refer to these, but a kernel can neither throw nor allocate. */
PROVIDE_HIDDEN(_Unwind_Resume = __corral_runtime);
PROVIDE_HIDDEN(__gxx_personality_v0 = __corral_runtime);
PROVIDE_HIDDEN(__cxa_begin_catch = __corral_runtime);
PROVIDE_HIDDEN(__cxa_pure_virtual = __corral_runtime);
PROVIDE_HIDDEN(_ZSt9terminatev = __corral_runtime);
PROVIDE_HIDDEN(_ZdlPv = __corral_runtime);
PROVIDE_HIDDEN(_ZdlPvm = __corral_runtime);
PROVIDE_HIDDEN(_ZTVN10__cxxabiv117__class_type_infoE = __corral_runtime);
PROVIDE_HIDDEN(_ZTVN10__cxxabiv120__si_class_type_infoE = __corral_runtime);
PROVIDE_HIDDEN(_ZTVN10__cxxabiv121__vmi_class_type_infoE = __corral_runtime);

VERSION { { global: __corral_runtime; local: *; }; }
