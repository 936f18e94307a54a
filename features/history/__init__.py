"""What each id has done lately, as numbers that the network takes beside the id itself."""
