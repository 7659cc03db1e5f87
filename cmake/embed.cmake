# Run with cmake -P. Writes to OUTPUT a C file that defines NAME as the text of INPUT, ended by a NUL.
file(READ "${INPUT}" hex HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
string(REPLACE "'\\x0a'," "'\\n',\n" characters "${characters}")
file(WRITE "${OUTPUT}" "const char ${NAME}[] = {\n${characters}0};\n")
