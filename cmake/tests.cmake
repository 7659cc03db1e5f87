# tests/base/test_map.c becomes the program tests/base/test_map, and the target and test base.test_map.
enable_testing()
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/test_*.c)
set(tested_libraries lehr_train lehr_formats)
if(LEHR_CORE_ONLY)
  list(FILTER support_sources INCLUDE REGEX "/(array|ops_check|random_.*|scratch|steps)\\.c$")
  list(FILTER tests INCLUDE REGEX "^(ops/|fuzz/test_random)")
  set(tested_libraries lehr)
endif()

add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC src tests)
target_compile_definitions(test_support PUBLIC LEHR_COMMAND="${PROJECT_BINARY_DIR}/lehr"
                           LEHR_BUILD_DIR="${PROJECT_BINARY_DIR}" LEHR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC ${tested_libraries} OpenMP::OpenMP_C PkgConfig::CMOCKA)

add_library(gpu_sim_harness OBJECT EXCLUDE_FROM_ALL tests/gpu_sim/harness.c)
target_include_directories(gpu_sim_harness PUBLIC tests/gpu_sim)
target_link_libraries(gpu_sim_harness PUBLIC test_support ${CMAKE_DL_LIBS})

# Tests run side by side, where a spinning thread holds a core that another test needs. In a bare root, MPI would wait
# for a name server, which no test needs, and complain that there is no /sys.
# GCC 12's leak checker crashes now and then on the bounds that it guesses for a library's thread-local storage.
set(test_environment LEHR_CACHE_DIR=${PROJECT_BINARY_DIR}/cache OMP_WAIT_POLICY=passive
                     RES_OPTIONS=attempts:0 HWLOC_HIDE_ERRORS=2
                     UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=allocator_may_return_null=1:intercept_tls_get_addr=0
                     LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/leaks.supp:print_suppressions=0)

foreach(source IN LISTS tests)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET source STEM program)
  string(REGEX REPLACE "\\.c$" "" name ${source})
  string(REPLACE "/" "." name ${name})
  add_executable(${name} tests/${source})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY tests/${folder})
  target_link_libraries(${name} PRIVATE test_support)
  if(programs)
    add_dependencies(${name} ${programs})
  endif()
  if(name MATCHES "cuda|gpu")
    add_dependencies(${name} gpu_sim)
  endif()
  if(folder STREQUAL "gpu_sim")
    target_link_libraries(${name} PRIVATE gpu_sim_harness gpu_sim_driver gpu_sim_nccl gpu_sim_cublas)
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_environment}" TIMEOUT 900)

  # These run again on the simulated GPU, as cuda.ops.test_matmul and so on. The sanitizers see nothing of what a kernel
  # does there, so their build leaves it to tests/cuda.
  if(name MATCHES "^(ops\\.|fuzz\\.test_random_graphs|optim\\.test_(finite|muon|rules))" AND TARGET gpu_sim AND NOT LEHR_SANITIZE)
    add_dependencies(${name} gpu_sim)
    add_custom_target(cuda.${name})
    add_dependencies(cuda.${name} ${name})
    add_test(NAME cuda.${name} COMMAND ${name})
    set_tests_properties(cuda.${name} PROPERTIES ENVIRONMENT "${test_environment};LEHR_TEST_BACKEND=cuda" TIMEOUT 1800)
  endif()
endforeach()

# tests/release/test_install.py becomes release.test_install. These use the build as a user's programs do, which have
# no sanitizer.
if(NOT LEHR_CORE_ONLY AND NOT LEHR_SANITIZE)
  find_program(PYTHON python3 REQUIRED)
  file(GLOB scripts CONFIGURE_DEPENDS tests/release/test_*.py)
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM stem)
    add_custom_target(release.${stem})
    add_dependencies(release.${stem} ${programs} gpu_sim)
    add_test(NAME release.${stem} COMMAND ${PYTHON} ${script})
    set_tests_properties(release.${stem} PROPERTIES ENVIRONMENT "${test_environment};LEHR_BUILD_DIR=${PROJECT_BINARY_DIR}"
                                                    TIMEOUT 900)
  endforeach()
  add_dependencies(release.test_gpu_bundle cuda.ops.test_cumsum cuda.test_replay)
endif()

# `make check` leaves these to `make test-all`. Each takes over five seconds, or repeats a test on the simulated GPU.
set(slow_tests
    "cuda\\.(ops|fuzz|optim)\\..*" "cuda\\.test_(cublas|generate|kernels|ranks|recipes)" gpu_sim.test_planted_faults
    "cli\\.test_(bench|catalog|data|launcher|loop_keys|optimizers|own_model|random_runs|recipes|record|resume|sharding)"
    "release\\.test_(gpu_bundle|gpu_workloads|install|manual)" "cpu\\.test_(cache_training|winograd)"
    "dist\\.test_(mpi|reported_cases)" "optim\\.test_(finite|muon|ranks|sharding)" "faults\\.test_(saving|steps)"
    "ops\\.test_(cross_entropy|pooling|reductions)" data.test_limits runtime.test_budget)
get_directory_property(names TESTS)
foreach(name IN LISTS names)
  foreach(pattern IN LISTS slow_tests)
    if(name MATCHES "^${pattern}$")
      set_tests_properties(${name} PROPERTIES LABELS slow)
    endif()
  endforeach()
endforeach()
