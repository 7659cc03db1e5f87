# Each file of src/backend/cpu/simd/ is compiled once for each instruction set, and lehr picks one when it runs.

# The further arguments are the compiler's flags for the instruction set.
function(lehr_add_instruction_set library sources name lanes registers)
  set(objects ${library}_${name})
  set(pairs 0)
  if(name MATCHES "bf16")
    set(pairs 1)
  endif()
  add_library(${objects} OBJECT ${sources})
  target_include_directories(${objects} PRIVATE include src)
  target_compile_definitions(${objects} PRIVATE LEHR_NO_SOURCE_LINES LEHR_ISA=${name} LEHR_LANES=${lanes}
                                                LEHR_REGISTERS=${registers} LEHR_MULTIPLIES_PAIRS=${pairs})
  # On AMD's processors GCC otherwise splits a chain of FMAs into multiplies and adds.
  target_compile_options(${objects} PRIVATE $<$<NOT:$<BOOL:${LEHR_SANITIZE}>>:-O3> -ffp-contract=fast $<$<C_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=0>
                                            ${ARGN})
  target_compile_options(${objects} PRIVATE -g1) # tracking the variables of unrolled tiles takes a third of their build
  if(LEHR_FUZZ) # no reader of files runs a tile, and these are the slowest files to build
    target_compile_options(${objects} PRIVATE -O0 -fno-sanitize=all)
  endif()
  if(name MATCHES "^avx512(_bf16_emulated)?$") # the linter takes a file once for each entry, and avx512_bf16 stands for these
    set_target_properties(${objects} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_link_libraries(${objects} PRIVATE OpenMP::OpenMP_C PkgConfig::SLEEF)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()

function(lehr_add_simd_sources library)
  file(GLOB sources CONFIGURE_DEPENDS src/backend/cpu/simd/*.c)
  if(NOT sources)
    return()
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
    set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
    lehr_add_instruction_set(${library} "${sources}" avx512_bf16 16 32 ${avx512} -mavx512bf16)
    lehr_add_instruction_set(${library} "${sources}" avx512 16 32 ${avx512})
    if(LEHR_TESTS) # so that a machine without vdpbf16ps tests all that surrounds it
      lehr_add_instruction_set(${library} "${sources}" avx512_bf16_emulated 16 32 ${avx512})
    endif()
    lehr_add_instruction_set(${library} "${sources}" avx2 8 16 -mavx2 -mfma -mf16c)
    lehr_add_instruction_set(${library} "${sources}" baseline 4 16)
  else()
    lehr_add_instruction_set(${library} "${sources}" baseline 4 32)
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    lehr_add_instruction_set(${library} "${sources}" neon_bf16 4 32 -march=armv8.2-a+bf16)
  endif()
endfunction()
