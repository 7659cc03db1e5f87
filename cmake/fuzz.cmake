# tests/fuzz/fuzz_texts.c becomes the target fuzz.texts: with LEHR_FUZZ the libFuzzer program tests/fuzz/texts, and
# otherwise only objects, for the compiler's warnings and the linter.
option(LEHR_FUZZ "Link the fuzz targets; needs Clang and LEHR_SANITIZE" OFF)

add_library(fuzz_harness OBJECT tests/fuzz/harness.c)
target_link_libraries(fuzz_harness PUBLIC test_support)

if(LEHR_FUZZ)
  get_target_property(recipe_sources lehr_command SOURCES)
  list(FILTER recipe_sources EXCLUDE REGEX "/main\\.c$")
  add_library(fuzz_command STATIC ${recipe_sources})
  target_link_libraries(fuzz_command PRIVATE test_support)
  # Coverage of the compiler in liblehr would only distract the fuzzer, and slow it.
  target_compile_options(lehr_train PRIVATE -fsanitize=fuzzer-no-link)
  target_compile_options(fuzz_command PRIVATE -fsanitize=fuzzer-no-link)
endif()

foreach(name IN ITEMS recipes texts arrays models)
  if(LEHR_FUZZ)
    add_executable(fuzz.${name} tests/fuzz/fuzz_${name}.c)
    set_target_properties(fuzz.${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY tests/fuzz)
    target_link_options(fuzz.${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz.${name} PRIVATE fuzz_command)
  else()
    add_library(fuzz.${name} OBJECT tests/fuzz/fuzz_${name}.c)
  endif()
  target_link_libraries(fuzz.${name} PRIVATE fuzz_harness test_support)
endforeach()
target_sources(fuzz.models PRIVATE tests/fuzz/json_mutator.c)
