# Run with cmake -P. Writes to OUTPUT a C file that holds the headers in FOLDER: NAME_names, which ends with NULL, and
# NAME_texts.
file(GLOB headers RELATIVE "${FOLDER}" "${FOLDER}/*.h" "${FOLDER}/*.cuh")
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
     "const char *const ${NAME}_names[] = {\n${names}0};\nconst char *const ${NAME}_texts[] = {\n${texts}};\n")
