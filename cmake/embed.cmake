# The digest is there for ccache, which does not look inside an included binary.
file(SHA256 ${file} digest)
file(WRITE ${source} "// ${digest}
#include <string_view>
asm(R\"(.pushsection .rodata
${function}_begin: .incbin \"${file}\"
${function}_end:
.popsection)\");
extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${function}_begin[], ${function}_end[];
namespace space::embedded {
std::string_view ${function}() { return {${function}_begin, ${function}_end}; }
}
")
