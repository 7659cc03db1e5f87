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
