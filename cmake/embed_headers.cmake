# Run with cmake -P. Writes to OUTPUT a C file that holds the headers in FOLDER, as src/recipe/own_model.c declares them.
file(GLOB headers RELATIVE "${FOLDER}" "${FOLDER}/*.h")
set(names "")
set(texts "")
foreach(header IN LISTS headers)
  file(READ "${FOLDER}/${header}" hex HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
  string(REPLACE "'\\x0a'," "'\\n',\n" characters "${characters}")
  string(APPEND names "\"${header}\",\n")
  string(APPEND texts "(const char[]){\n${characters}0},\n")
endforeach()
file(WRITE "${OUTPUT}"
     "const char *const lehr_header_names[] = {\n${names}0};\nconst char *const lehr_header_texts[] = {\n${texts}};\n")
