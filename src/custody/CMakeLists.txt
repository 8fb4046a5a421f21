space_library(custody LINK space_sandboxes)
