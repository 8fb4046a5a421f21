pkg_check_modules(EXT2FS REQUIRED IMPORTED_TARGET ext2fs com_err)
space_library(templates LINK space_machines space_guest_accounts PkgConfig::EXT2FS)
# The library embeds the static agent, which cannot be built with the fuzzers' flags.
set_target_properties(ext4_journal_fuzz PROPERTIES LINK_LIBRARIES space_base)
target_sources(ext4_journal_fuzz PRIVATE image/ext4_journal.cpp)
space_embed(space_templates base_build_script ${PROJECT_SOURCE_DIR}/images/base/build.sh)
space_embed(space_templates base_customize_script ${PROJECT_SOURCE_DIR}/images/base/customize.sh)
space_embed(space_templates guest_agent ${PROJECT_BINARY_DIR}/space-guest space-guest)

# The archive's bytes name the image in the cache, so they depend on nothing but the files' names and contents.
set(recipe_folder ${PROJECT_SOURCE_DIR}/images/code-interpreter)
set(recipe ${CMAKE_CURRENT_BINARY_DIR}/interpreter_recipe.tar)
set(recipe_patterns *.c *.js *.py *.sh)
list(TRANSFORM recipe_patterns PREPEND ${recipe_folder}/)
file(GLOB_RECURSE recipe_files CONFIGURE_DEPENDS RELATIVE ${recipe_folder} ${recipe_patterns})
list(TRANSFORM recipe_files PREPEND ${recipe_folder}/ OUTPUT_VARIABLE recipe_paths)
add_custom_command(OUTPUT ${recipe} DEPENDS ${recipe_paths} WORKING_DIRECTORY ${recipe_folder} VERBATIM
  COMMAND tar --create --file ${recipe} --format=ustar --mtime=@1700000000 --owner=0 --group=0 --numeric-owner
          --mode=644 ${recipe_files})
space_embed(space_templates interpreter_recipe ${recipe})
