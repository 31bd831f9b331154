import { describe } from '@jest/globals';
import { BACKENDS, useWalls } from '../support/walls.js';
import { behavesAsCollections } from './behaviour.js';

describe.each(BACKENDS)('%s', (backend) => behavesAsCollections(useWalls(backend)));
