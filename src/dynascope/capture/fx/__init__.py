"""FX graphs, from Dynamo's to AOTAutograd's."""
