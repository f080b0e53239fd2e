# Importing it offers its routines to the lane machine.
