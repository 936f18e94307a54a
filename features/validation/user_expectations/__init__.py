"""The expectations that users write in the project file, run by Great Expectations on adloom's typed rows."""
