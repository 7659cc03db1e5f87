cmake_minimum_required(VERSION 3.21)

# The header holds the one version number. pyproject.toml reads it there too.
file(STRINGS include/lehr/context.h version_line REGEX "^#define LEHR_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(lehr VERSION ${version} LANGUAGES C)

option(LEHR_TESTS "Build the tests" OFF)
option(LEHR_WERROR "Treat warnings as errors" OFF)
option(LEHR_SANITIZE "Check lehr and its generated kernels with ASan and UBSan" OFF)
option(LEHR_COVERAGE "Count the lines that run, for gcov" OFF)
option(LEHR_CORE_ONLY "Build only liblehr, which needs few libraries, and its tests of the kernels" OFF)

include(cmake/flags.cmake)
include(cmake/dependencies.cmake)
include(cmake/simd.cmake)
include(cmake/exports.cmake)

# Sets `out` to the C files in and below the given folders of src/.
function(lehr_sources out)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1/*.c")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "/src/(backend/cpu/simd|dist/mpi|dist/launcher)/[^/]+$")
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# Gives the library the text of a folder's headers, for a compiler that it runs.
function(lehr_embed_headers library name folder)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h ${folder}/*.cuh)
  add_custom_command(
    OUTPUT ${name}s.c
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DFOLDER=${PROJECT_SOURCE_DIR}/${folder} -DOUTPUT=${name}s.c
            -P ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
    DEPENDS ${headers} cmake/embed_headers.cmake
    VERBATIM)
  target_sources(${library} PRIVATE ${PROJECT_BINARY_DIR}/${name}s.c)
endfunction()

# liblehr: the compiler, the runtime, the layers and the optimizers.
lehr_sources(core_sources base ir kernel ops passes schedule codegen backend runtime dist nn optim)
add_library(lehr SHARED ${core_sources})
target_include_directories(lehr PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_definitions(lehr PRIVATE LEHR_NO_SOURCE_LINES)
target_link_libraries(lehr PRIVATE OpenMP::OpenMP_C PkgConfig::SLEEF PkgConfig::XXHASH PkgConfig::KISSFFT lehr_openblas
                           ${CMAKE_DL_LIBS} PUBLIC m)
lehr_add_simd_sources(lehr)
lehr_export(lehr)
lehr_embed_interface(lehr)

add_custom_command(
  OUTPUT prelude.c
  COMMAND ${CMAKE_COMMAND} -DNAME=lehr_prelude -DINPUT=${PROJECT_SOURCE_DIR}/src/backend/cpu/prelude.h -DOUTPUT=prelude.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS src/backend/cpu/prelude.h cmake/embed.cmake
  VERBATIM)
target_sources(lehr PRIVATE ${PROJECT_BINARY_DIR}/prelude.c)
lehr_embed_headers(lehr lehr_cuda_header src/backend/cuda/kernels)

if(NOT SKBUILD) # a wheel takes every library, and this one must never stand in for a user's driver
  include(cmake/gpu_sim.cmake)
endif()

if(LEHR_CORE_ONLY)
  if(LEHR_TESTS)
    include(cmake/tests.cmake)
  endif()
  return()
endif()

include(cmake/mpi.cmake)

# liblehr_train: data, the trainer, the model zoo and recipes. All but data record graphs as a user does, with source
# lines. A recipe compiles its model's file against the public headers, so the library holds their text.
lehr_sources(data_sources data)
lehr_sources(train_sources train models pretrained recipe)
file(GLOB launcher_sources CONFIGURE_DEPENDS src/dist/launcher/*.c)
add_library(lehr_train SHARED ${data_sources} ${train_sources} ${launcher_sources})
lehr_embed_headers(lehr_train lehr_header include/lehr)
set_source_files_properties(${data_sources} PROPERTIES COMPILE_DEFINITIONS LEHR_NO_SOURCE_LINES)
target_include_directories(lehr_train PRIVATE src)
target_link_libraries(lehr_train PUBLIC lehr PRIVATE lehr_formats PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS})
lehr_export(lehr_train)

# The lehr command.
lehr_sources(command_sources cli)
add_executable(lehr_command ${command_sources})
set_target_properties(lehr_command PROPERTIES OUTPUT_NAME lehr)
target_include_directories(lehr_command PRIVATE src)
target_link_libraries(lehr_command PRIVATE lehr_train lehr_formats)
list(APPEND programs lehr_command)

# The examples see the public headers only.
file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source IN LISTS examples)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY examples)
  target_link_libraries(example_${name} PRIVATE lehr_train)
  list(APPEND programs example_${name})
endforeach()

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
endif()

if(LEHR_TESTS)
  # A recipe builds its model's file itself. This has the compiler's warnings and the linter see the shipped ones.
  file(GLOB example_models CONFIGURE_DEPENDS examples/models/*.c tests/release/stored_run/*.c
       tests/release/stored_runs/*/*.c)
  add_library(example_models OBJECT ${example_models})
  target_link_libraries(example_models PRIVATE lehr_train)
  include(cmake/tests.cmake)
  include(cmake/fuzz.cmake)
endif()
