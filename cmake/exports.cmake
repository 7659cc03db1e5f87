# A library exports only names that start with lehr_. Compatibility is of source, so the soname names the release.
function(lehr_export library)
  set(script ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(${library} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${script})

  # Versioned names need links, which a wheel cannot hold.
  if(NOT SKBUILD)
    set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION})
  endif()
endfunction()

# Gives the library the preprocessed text of the declarations that the PyTorch front end uses.
function(lehr_embed_interface library)
  set(root ${PROJECT_SOURCE_DIR})
  add_custom_command(
    OUTPUT interface.c
    COMMAND ${CMAKE_C_COMPILER} -E -P -std=c17 -DLEHR_NO_SOURCE_LINES -I${root}/include -I${root}/src
            -MD -MF interface.d -MT interface.c -x c ${root}/src/runtime/front_end.h -o interface.i
    COMMAND ${CMAKE_COMMAND} -DNAME=lehr_interface -DINPUT=interface.i -DOUTPUT=interface.c -P ${root}/cmake/embed.cmake
    DEPENDS src/runtime/front_end.h cmake/embed.cmake
    DEPFILE interface.d
    VERBATIM)
  target_sources(${library} PRIVATE ${PROJECT_BINARY_DIR}/interface.c)
endfunction()
