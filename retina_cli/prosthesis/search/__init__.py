"""Finding the best stimulus for one picture at a time, through the simulator."""
