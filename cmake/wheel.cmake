# What the wheel holds beside the Python: lehr/_native/ has the command, the libraries, and those that they link to.
set(native lehr/_native)

add_custom_target(wheel_parts)
get_directory_property(targets BUILDSYSTEM_TARGETS)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "SHARED_LIBRARY" OR target STREQUAL "lehr_command")
    # Unlike the newer RUNPATH, an RPATH also serves the libraries' own dependencies.
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
    add_dependencies(wheel_parts ${target})
    install(TARGETS ${target} DESTINATION ${native})
  elseif(type STREQUAL "MODULE_LIBRARY")
    # The MPI plug-in goes without its library, which has to be the one that the machine's mpirun belongs to.
    add_dependencies(wheel_parts ${target})
    install(TARGETS ${target} DESTINATION ${native})
  endif()
endforeach()

install(CODE "set(COMMAND_FILE \"$<TARGET_FILE:lehr_command>\")\nset(FOLDER \"\${CMAKE_INSTALL_PREFIX}/${native}\")")
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
