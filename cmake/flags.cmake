# The flags of every C file. None names a CPU: the build runs on any processor of its architecture.
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 $<$<NOT:$<BOOL:${SKBUILD}>>:-g>) # a wheel is stripped
endif()
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -ffp-contract=off # plain C then rounds alike on every processor
  -fno-semantic-interposition # a library may inline its own exported functions
  -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/= # an error's source line is relative to the project
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition -Wvla -Wformat=2 -Wundef
  -Wwrite-strings -Wpointer-arith -Wimplicit-fallthrough
  -Wno-missing-field-initializers) # a field that is left out is zero, which is how structs grow
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # Messages are cut to fit their buffers on purpose.
  add_compile_options(-Wduplicated-cond -Wlogical-op -Wno-format-truncation)
else()
  # Unlike GCC, Clang objects to a format that is passed on with a va_list.
  add_compile_options(-Wno-format-nonliteral)
endif()

if(LEHR_WERROR)
  add_compile_options(-Werror)
endif()

if(LEHR_SANITIZE)
  add_compile_definitions(LEHR_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options(-O1 -g1) # which builds in a fraction of the time, and still gives a report its lines
  add_link_options(-fsanitize=address,undefined)
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # The added checks mislead these warnings, which the plain build keeps.
    add_compile_options(-Wno-maybe-uninitialized -Wno-format-overflow -Wno-stringop-overflow -Wno-array-bounds)
  endif()
endif()

if(LEHR_COVERAGE)
  add_compile_options(--coverage -Og) # more optimisation would merge lines
  add_link_options(--coverage)
endif()
