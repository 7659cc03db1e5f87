# What `make install` gives. No installed file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Sets `out` to the way from one installed folder to another.
function(lehr_way out from to)
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from} OUTPUT_VARIABLE way)
  set(${out} ${way} PARENT_SCOPE)
endfunction()

# The run path keeps the folders of the libraries that were linked, or Debian's threaded OpenBLAS would be loaded.
# The build has the same one: in a path that it rewrites at installation, CMake leaves an empty entry, and that makes
# the loader look in the current folder.
lehr_way(command_to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(lehr_command PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${command_to_libraries}")
set_target_properties(lehr_train PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(lehr lehr_train lehr_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS lehr_command)
install(TARGETS lehr lehr_train EXPORT lehr INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET lehr_mpi) # liblehr looks for it in its own folder
  set_target_properties(lehr_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS lehr_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/lehr TYPE INCLUDE)

install(EXPORT lehr NAMESPACE lehr:: FILE lehrConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/lehr)
write_basic_package_version_file(lehrConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lehrConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/lehr)

function(lehr_install_pkg_config library description requires more_libraries)
  lehr_way(way_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
lehr_install_pkg_config(lehr "The training compiler, its runtime, layers and optimizers" "" -lm)
lehr_install_pkg_config(lehr_train "lehr's datasets, trainer and models" "lehr = ${PROJECT_VERSION}" "")

configure_file(docs/lehr.1.in lehr.1 @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lehr.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY recipes examples DESTINATION ${CMAKE_INSTALL_DATADIR}/lehr PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs TYPE DOC PATTERN *.in EXCLUDE)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
