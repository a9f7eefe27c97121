# Run on installing. The manual's links are written for the source tree, where README.md is a folder above it.
file(GLOB pages "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share/doc/weightport/*.md")
foreach(page IN LISTS pages)
  file(READ "${page}" text)
  string(REPLACE "](docs/" "](" text "${text}")
  string(REPLACE "](../CHANGELOG.md" "](CHANGELOG.md" text "${text}")
  string(REPLACE "](../host/include/" "](../../../include/" text "${text}")
  file(WRITE "${page}" "${text}")
endforeach()
