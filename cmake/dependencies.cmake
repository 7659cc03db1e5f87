# The libraries that lehr stands on. scripts/packages.sh names their Debian packages.
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SLEEF REQUIRED IMPORTED_TARGET sleef)
pkg_check_modules(KISSFFT REQUIRED IMPORTED_TARGET kissfft-float)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

if(NOT LEHR_CORE_ONLY)
  pkg_check_modules(FORMATS REQUIRED IMPORTED_TARGET yaml-0.1 jansson zlib libarchive libjpeg libpng libwebp
                    libwebpdemux libgif libtiff-4>=4.5 libcurl nettle oniguruma libutf8proc)
  add_library(lehr_formats ALIAS PkgConfig::FORMATS)
endif()

# A threaded OpenBLAS changes its results with the thread count. Debian keeps each variant in a folder of its own and
# prefers a threaded one, so the serial one is linked by its full path, which also puts its folder on the run path.
find_library(OPENBLAS_LIBRARY openblas PATH_SUFFIXES openblas-serial REQUIRED)
find_path(OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas-serial openblas REQUIRED)
add_library(lehr_openblas INTERFACE)
target_include_directories(lehr_openblas SYSTEM INTERFACE ${OPENBLAS_INCLUDE_DIR})
target_link_libraries(lehr_openblas INTERFACE ${OPENBLAS_LIBRARY})

file(STRINGS ${OPENBLAS_LIBRARY} thread_pool REGEX "^blas_thread_init$" LIMIT_COUNT 1)
if(thread_pool)
  set(threaded ${OPENBLAS_LIBRARY})
  unset(OPENBLAS_LIBRARY CACHE)
  unset(OPENBLAS_INCLUDE_DIR CACHE)
  message(FATAL_ERROR "${threaded} is a threaded OpenBLAS; install the serial one, or name it in OPENBLAS_LIBRARY")
endif()
