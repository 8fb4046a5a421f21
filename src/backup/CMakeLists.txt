space_library(backup LINK space_sandboxes)
