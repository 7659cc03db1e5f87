# What a library exports. The functions that its public headers declare are promised, under the symbol version LEHR_0.
# Its other lehr_ names serve lehr's own parts and tests. Their symbol version names the release, so the loader refuses
# to mix the parts of two releases. Nothing else is exported.

# The further arguments name headers of include/lehr/.
function(lehr_export library)
  list(TRANSFORM ARGN REPLACE "(.+)" "include/lehr/\\1.h" OUTPUT_VARIABLE headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(promised "")
  foreach(header IN LISTS headers)
    file(READ ${header} text)
    string(REGEX MATCHALL "\n[a-z][a-z0-9_ *]*[ *]lehr_[a-z0-9_]+\\(" declarations "${text}")
    list(FILTER declarations EXCLUDE REGEX "^\n(static|typedef) ")
    list(TRANSFORM declarations REPLACE ".*[ *](lehr_[a-z0-9_]+)\\($" "\\1")
    foreach(name IN LISTS declarations)
      string(APPEND promised "    ${name};\n")
    endforeach()
  endforeach()

  set(script ${PROJECT_BINARY_DIR}/lib${library}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT [[
LEHR_0 {
${promised}};
LEHR_PRIVATE_${PROJECT_VERSION} {
    global: lehr_*;
    local: *;
};
]])
  target_link_options(${library} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${script})

  # Versioned names need links, which a wheel cannot hold.
  if(NOT SKBUILD)
    set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  endif()
endfunction()
