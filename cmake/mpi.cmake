# liblehr_mpi: the plug-in that liblehr loads when there are several ranks. MPI_HOME picks an MPI.
option(LEHR_MPI "Build the MPI plug-in, if MPI is installed" ON)
if(LEHR_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(NOT LEHR_MPI OR NOT MPI_C_FOUND)
  if(LEHR_MPI)
    message(NOTICE "lehr: no MPI was found, so this build runs as one process; libopenmpi-dev provides it")
  endif()
  return()
endif()

# Where several MPIs are installed, the plain name is a link that may come to lead to another.
set(launcher mpiexec)
if(MPIEXEC_EXECUTABLE)
  file(REAL_PATH ${MPIEXEC_EXECUTABLE} launcher)
endif()

file(GLOB mpi_sources CONFIGURE_DEPENDS src/dist/mpi/*.c)
add_library(lehr_mpi MODULE ${mpi_sources})
set_target_properties(lehr_mpi PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(lehr_mpi PRIVATE include src)
target_compile_definitions(lehr_mpi PRIVATE LEHR_MPIEXEC="${launcher}")
target_link_libraries(lehr_mpi PRIVATE MPI::MPI_C)
target_link_options(lehr_mpi PRIVATE LINKER:--exclude-libs,ALL) # or it would export what gcov adds
list(APPEND programs lehr_mpi)
