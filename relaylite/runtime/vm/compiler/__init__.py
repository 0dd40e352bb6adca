"""From a typed function to bytecode: lowering, then fusion, then assembly."""
