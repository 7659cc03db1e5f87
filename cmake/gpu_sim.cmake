# The target gpu_sim: gpu-sim/libcuda.so.1, a stand-in for NVIDIA's driver that interprets PTX, and stand-ins for NVIDIA's
# libraries beside it. See docs/gpu-simulator.md.

# Speed matters here, so it is optimized and free of sanitizers and counters, whatever the rest of the build has.
function(lehr_configure_gpu_sim target)
  foreach(property COMPILE_OPTIONS LINK_OPTIONS)
    get_directory_property(options ${property})
    list(FILTER options EXCLUDE REGEX "^(-fsanitize|-fno-sanitize|--coverage|-O)")
    set_target_properties(${target} PROPERTIES ${property} "${options}")
  endforeach()
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PRIVATE tests/gpu_sim)
  # A register is read as whatever type an instruction names.
  target_compile_options(${target} PRIVATE -O2 -g1 -fno-strict-aliasing)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS tests/gpu_sim/base.c tests/gpu_sim/driver/*.c tests/gpu_sim/machine/*.c
                                    tests/gpu_sim/ptx/*.c)
add_library(gpu_sim_driver SHARED EXCLUDE_FROM_ALL ${sources})
lehr_configure_gpu_sim(gpu_sim_driver)
set_target_properties(gpu_sim_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY gpu-sim)
target_link_libraries(gpu_sim_driver PRIVATE Threads::Threads m)
# Its handler of SIGSEGV must outlive dlclose.
target_link_options(gpu_sim_driver PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic)

# Builds tests/gpu_sim/FOLDER as gpu-sim/libNAME.so.VERSION.
function(lehr_add_gpu_sim_library folder name version)
  file(GLOB sources CONFIGURE_DEPENDS tests/gpu_sim/base.c tests/gpu_sim/${folder}/*.c)
  add_library(gpu_sim_${folder} SHARED EXCLUDE_FROM_ALL ${sources})
  lehr_configure_gpu_sim(gpu_sim_${folder})
  set_target_properties(gpu_sim_${folder} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                                                     LIBRARY_OUTPUT_DIRECTORY gpu-sim)
  target_link_libraries(gpu_sim_${folder} PRIVATE gpu_sim_driver m)
  add_dependencies(gpu_sim gpu_sim_${folder})
endfunction()

add_custom_target(gpu_sim)
lehr_add_gpu_sim_library(nccl nccl 2)
lehr_add_gpu_sim_library(runtime runtime 13) # preloaded, and so not under NVIDIA's name
lehr_add_gpu_sim_library(cublas cublasLt 13)
target_include_directories(gpu_sim_cublas PRIVATE src)
target_link_libraries(gpu_sim_cublas PRIVATE lehr_openblas)

# execute/ is compiled once for each instruction set. The further arguments are the compiler's flags for it.
function(lehr_add_gpu_sim_interpreter name words)
  file(GLOB sources CONFIGURE_DEPENDS tests/gpu_sim/execute/*.c)
  add_library(gpu_sim_${name} OBJECT EXCLUDE_FROM_ALL ${sources})
  lehr_configure_gpu_sim(gpu_sim_${name})
  target_compile_definitions(gpu_sim_${name} PRIVATE SIM_ISA=${name} SIM_VECTOR_WORDS=${words})
  target_compile_options(gpu_sim_${name} PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math ${ARGN}
                                                 $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
  target_sources(gpu_sim_driver PRIVATE $<TARGET_OBJECTS:gpu_sim_${name}>)
endfunction()

lehr_add_gpu_sim_interpreter(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  lehr_add_gpu_sim_interpreter(avx2 8 -O3 -mavx2 -mfma $<$<C_COMPILER_ID:GNU>:-mtune=skylake>)
  lehr_add_gpu_sim_interpreter(avx512 16 -O3 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprefer-vector-width=512)
endif()
