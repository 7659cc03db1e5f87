# Runs at install time. Copies into FOLDER the libraries that COMMAND_FILE needs and that a bare system may lack.
#
# libgomp stays out: inside PyTorch a second copy would start a second pool of threads. The C compiler brings it.
file(
  GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${COMMAND_FILE}
  RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX conflicts
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|resolv|util|gcc_s|stdc\\+\\+|gomp|omp)\\.so")
if(conflicts_FILENAMES)
  message(FATAL_ERROR "lehr links to two different copies of ${conflicts_FILENAMES}")
endif()
list(FILTER libraries EXCLUDE REGEX "/liblehr[^/]*$")

# On Debian, the licence that came with a library goes along with it.
find_program(DPKG_QUERY dpkg-query)
function(copy_licence library)
  cmake_path(GET library FILENAME name)
  execute_process(COMMAND ${DPKG_QUERY} --search */${name} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS /usr/share/doc/${package}/copyright)
    file(MAKE_DIRECTORY ${FOLDER}/licences)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${FOLDER}/licences/${package}.txt)
  endif()
endfunction()

# A wheel holds no links, so each file takes the name that it is asked for by.
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  file(COPY_FILE ${file} ${FOLDER}/${name})
  if(DPKG_QUERY)
    copy_licence(${file})
  endif()
endforeach()
